from tests.exports.conftest import primary, standing_port, studies

__all__ = ["primary", "standing_port", "studies"]
