"""The best device, precision and allocator settings on this machine."""

import ctypes
import os
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def best_device() -> torch.device:
    """Under a launcher, this process's own."""
    device = torch.accelerator.current_accelerator(check_available=True)
    if device is not None and "LOCAL_RANK" in os.environ:
        return torch.device(device.type, int(os.environ["LOCAL_RANK"]))
    return device or torch.device("cpu")


def best_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes it natively; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


def has_int8() -> bool:
    """Whether the CPU multiplies 8-bit integers exactly and fast, and KAUG_INT8=0 has not turned that off."""
    has_vnni = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_vnni", "avx_vnni"))
    return has_vnni and torch.backends.mkldnn.is_available() and os.environ.get("KAUG_INT8") != "0"


def keep_freed_memory() -> None:
    """Have glibc reuse up to 256 MB of freed memory, unless the user has tuned it.

    By default it hands each layer's activations back to the kernel, and faulting them in again can take a
    quarter of a CPU's time.
    """
    is_tuned = any(name.startswith("MALLOC_") and name.endswith("_") for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned and "GLIBC_TUNABLES" not in os.environ:
        mallopt = ctypes.CDLL(None).mallopt
        for megabytes in (32, 256):  # older releases refuse more than 32
            mallopt(_M_MMAP_THRESHOLD, megabytes << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
