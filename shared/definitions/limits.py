"""The stated limits on a pipeline's files, set well above real use."""

MAX_FILE_BYTES = 64 * 2**20
MAX_UPLOAD_BYTES = 256 * 2**20
MAX_FILES = 20_000
MAX_TASKS = 10_000
MAX_SQL_BYTES = 2**20
MAX_YAML_BYTES = 2**20
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 500_000
