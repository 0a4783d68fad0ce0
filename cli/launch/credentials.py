"""Files that look like credentials. Whoever may read a namespace's Secrets, or run its pods, could read them."""

import re
from pathlib import Path

from shunter.cli.launch.gitignore import patterns

_NAMES = patterns(
    [
        *(".env", ".env.*", "*.env", ".envrc", "!.env.example", "!.env.sample", "!.env.template"),
        *(".aws/", ".azure/", ".gnupg/", ".kube/", ".ssh/", "**/.config/gcloud/", "**/.docker/config.json"),
        *(".netrc", "_netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".s3cfg", ".boto", ".vault-token"),
        *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.key", "*.p12", "*.pfx", "*.jks", "*.keytab", "*.tfstate"),
        *("kubeconfig", "*.kubeconfig", "kaggle.json", "credentials.json", "client_secret*.json", "rclone.conf"),
        *("secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "**/huggingface/token"),
    ]
)
_CONTENTS = re.compile(
    rb"""
      -----BEGIN[ A-Z]+PRIVATE\ KEY-----(\s|\\n)+[A-Za-z0-9+/]{40}  # As a file, or within JSON.
    | client-key-data"?:\ *"?[A-Za-z0-9+/]{40}                      # A kubeconfig.
    | \b(AKIA[A-Z2-7]{16} | hf_[A-Za-z]{34} | ghp_[A-Za-z0-9]{36})\b  # Tokens of AWS, Hugging Face and GitHub.
    """,
    re.VERBOSE,
)
_SEARCHED_BYTES = 64 << 10


def has_credential_name(name: str) -> bool:
    """`name` is a path within the folder. That of a folder ends with a slash."""
    return _NAMES.match_file(name.lower())


def holds_credential(file: Path) -> bool:
    with file.open("rb") as stream:
        return _CONTENTS.search(stream.read(_SEARCHED_BYTES)) is not None
