"""What a site is started with."""

from dataclasses import dataclass
from pathlib import Path

from flwr.app import Context, UserConfig

from fedmedi.errors import InputError
from fedmedi.parties import Parties

_PATHS = ("study", "folder", "certs", "out")


@dataclass(frozen=True)
class SiteConfig:
    study: Path
    folder: Path
    certs: Path
    out: Path
    secret: str = ""
    """In hexadecimal, for a simulation that must repeat. A real site makes its own."""

    def node_config(self) -> UserConfig:
        return {name: str(value) for name, value in vars(self).items()}

    @classmethod
    def from_context(cls, context: Context) -> "SiteConfig":
        own = context.node_config
        if "study" not in own and "partition-id" in own:
            # Flower's simulation engine gives a node nothing but its number.
            site = Parties(Path(str(context.run_config["parties"]))).sites[int(own["partition-id"])]
            return cls(site.study, site.data, site.certs, site.run)
        if lacking := [key for key in _PATHS if key not in own]:
            raise InputError(f"The node's config has no {lacking[0]}. Give {', '.join(_PATHS)}.")
        study, folder, certs, out = (Path(str(own[key])) for key in _PATHS)
        return cls(study, folder, certs, out, str(own.get("secret", "")))
