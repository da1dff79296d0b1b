from kernel_harness import verify

# The slot still holds a drafter's distribution, though this request's only draft is padding.
target, stale = [[0.5, 0.5], [0.5, 0.5]], [[0.9, 0.1]]
tokens = [verify([-1], target, stale, seed)[0] for seed in range(20)]
print(f"Token 0 has a chance of one half, and is emitted {tokens.count(0)} times in 20.")
assert tokens == [1] * 20
