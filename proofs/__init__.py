"""All that uses Z3: theorems about the rules, the reference, vLLM and its kernels' IR."""
