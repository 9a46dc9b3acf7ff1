"""The whole product on generated patients."""
