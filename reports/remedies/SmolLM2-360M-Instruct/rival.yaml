best_rival: {frequency_penalty: 0.2}
