"""From a trace's operators to a time. docs/predict.md gives the method."""
