guard: {guard: true}
guard_unrefunded: {guard: true, guard_refund: 0}
