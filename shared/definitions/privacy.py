"""Some files of a pipeline hold patients' values, and reading those needs `phi`."""

import re


def holds_patient_values(path: str, content: bytes) -> bool:
    return path.startswith("studies/") and re.search(rb"\bids['\"]?\s*:", content) is not None
