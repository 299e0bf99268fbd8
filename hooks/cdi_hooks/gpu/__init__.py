"""NVIDIA's kernel driver and GPUs: what is known of them, and the small hooks about them."""
