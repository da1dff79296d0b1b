from kernel_harness import verify

output = verify([1, -1], [[0.0, 1.0], [0.5, 0.5], [0.5, 0.5]], use_block_verification=True)
print(f"With block verification the drafts [1, -1] give {output}.")
assert output[:2] == [1, -1] and len(output) == 3
