# This machine, with up to 8 curves at once, each on a GPU that is free
defaults: [joblib, _self_]

n_jobs: 8
