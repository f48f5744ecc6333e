guard: {guard: true}
guard_refunded: {guard: true, guard_refund: 1}
