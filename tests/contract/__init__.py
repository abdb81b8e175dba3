"""What every adapter must do with the real engine behind it."""

import pytest

everywhere = pytest.mark.on("slack", "discord", "terminal")
in_teams = pytest.mark.on("slack", "discord")  # needs several people, files, edits or a network
