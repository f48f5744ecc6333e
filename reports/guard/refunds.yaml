guard_refund_0: {guard: true, guard_refund: 0}
guard_refund_1: {guard: true, guard_refund: 1}
guard_refund_2: {guard: true, guard_refund: 2}
