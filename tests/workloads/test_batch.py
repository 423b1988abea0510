import threading
from collections import OrderedDict, namedtuple

import torch

from sweep.workloads.batch import Batch


def test_map_keeps_each_containers_type_and_shares_all_else():
    x, lock = torch.ones(1), threading.Lock()
    pair = namedtuple("Pair", "left right")(x, [x, lock])
    (mapped,) = Batch((OrderedDict(pair=pair),)).map(lambda tensor: tensor + 1).args
    assert type(mapped) is OrderedDict and mapped["pair"].left.item() == 2
    assert mapped["pair"].right[0] is mapped["pair"].left and mapped["pair"].right[1] is lock
    assert pair.right[0] is x
