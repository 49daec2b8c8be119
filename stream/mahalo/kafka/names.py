"""What a detector's group, topics and partitions are called."""

from mahalo.config import Config
from mahalo.errors import UserError


def group(config: Config) -> str:
    return config.kafka.group or f"{config.name}-{input_topic(config)}"


def input_topic(config: Config) -> str:
    if not config.kafka.topic:
        raise UserError("no topic is set: pass --topic, or set kafka.topic")
    return config.kafka.topic


def own_topic(config: Config, purpose: str) -> str:
    """The name of one of the topics that Mahalo keeps for the group."""
    return f"{''.join(map(_legal, group(config)))}-{purpose}"


def state_topic(config: Config) -> str:
    return config.state.topic or own_topic(config, "state")


def source(topic: str, partition: int) -> str:
    return f"{topic}[{partition}]"


def _legal(character: str) -> str:
    """A group's name may hold characters that a topic's may not."""
    if character.isascii() and (character.isalnum() or character in "._-"):
        return character
    return f"_{ord(character):x}"
