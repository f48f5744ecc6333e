guard_close_then_penalty: {guard: true, guard_penalty: 1.15}
guard_penalty_then_close: {guard: true, guard_penalty: 1.15, guard_closes: 2}
guard_gentler_penalty: {guard: true, guard_penalty: 1.05}
guard_resampling: {guard: true, guard_penalty: 1, guard_temperature: 0.7}
guard_descaling: {guard: true, guard_penalty: 1, guard_descales: true, schedule: log}
guard_both: {guard: true, guard_penalty: 1.15, guard_descales: true, schedule: log}
penalty_repetition_1_05: {repetition_penalty: 1.05}
penalty_repetition_1_1: {repetition_penalty: 1.1}
penalty_repetition_1_2: {repetition_penalty: 1.2}
penalty_frequency_0_1: {frequency_penalty: 0.1}
penalty_frequency_0_3: {frequency_penalty: 0.3}
penalty_dry: {dry_multiplier: 0.8}
retry_0_3: {retries: 4, retry_temperature: 0.3}
retry_0_45: {retries: 4, retry_temperature: 0.45}
retry_0_6: {retries: 4, retry_temperature: 0.6}
retry_0_7: {retries: 4, retry_temperature: 0.7}
retry_0_85: {retries: 4, retry_temperature: 0.85}
retry_1: {retries: 4, retry_temperature: 1.0}
