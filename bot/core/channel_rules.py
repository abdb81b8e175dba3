"""What `steerbot.toml` lays down for the runs of one channel."""

from dataclasses import dataclass

from bot.core.text import dollars, in_a_line


@dataclass(frozen=True, slots=True)
class ChannelRules:
    """None leaves the bot's own setting in force."""

    allowed_users: tuple[str, ...] | None = None
    approvers: tuple[str, ...] | None = None
    approvals: int = 1  # how many different people must approve
    allowed_hosts: tuple[str, ...] | None = None
    max_daily_cost: float = 0  # of this channel alone; 0 is no limit
    protect: tuple[str, ...] = ()

    def in_words(self, most_listed: int | None = None) -> list[str]:
        """Those that are set."""
        lists = {"users": self.allowed_users, "approvers": self.approvers, "hosts": self.allowed_hosts}
        words = [f"{name} {in_a_line(names, most_listed)}" for name, names in lists.items() if names is not None]
        if self.approvals > 1:
            words.append(f"{self.approvals} approvals")
        if self.max_daily_cost:
            words.append(f"{dollars(self.max_daily_cost)} a day")
        if self.protect:
            words.append(f"protects {in_a_line(self.protect, most_listed)}")
        return words
