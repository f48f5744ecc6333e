# The variants of arXiv:2505.13514, section 4.4, and a control. For `ihtox suite --variants`.
baseline: {schedule: none}
log: {schedule: log, c: 2}
linear: {schedule: linear}
constant: {schedule: constant, scale: 0.5}
c1: {schedule: log, c: 1}
c10: {schedule: log, c: 10}
random: {schedule: log, c: 2, heads: random}
