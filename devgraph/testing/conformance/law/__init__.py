"""The law: a replay leaves what its nodes would, run one at a time in recorded order."""
