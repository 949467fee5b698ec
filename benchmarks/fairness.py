"""What gives a rival its best chance.

By default, glibc's malloc hands each large array back to the system when it is freed, and the next array
is then made of new pages. A program that makes many large arrays can lose a third of its time that way.
"""

import os
import sys

FEW_PAGE_FAULTS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}


def restart_with_few_page_faults() -> None:
    """Start this script again with those settings, unless it has them. malloc reads them only once."""
    if not FEW_PAGE_FAULTS.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | FEW_PAGE_FAULTS)
