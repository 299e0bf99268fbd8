"""enable-cuda-compat: pick the host's libcuda or the image's."""
