"""Stands in for a storage provisioner, so that the scheduler places the pods that have a volume claim."""

from pathlib import Path

from shunter.informers.resources import Resource
from shunter.sandbox.admin import Object

CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
PERSISTENT_VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)


def claim_folder(node_folder: Path, claim: Object) -> Path:
    """It goes by the UID, so a claim that is deleted and made again starts empty."""
    return node_folder / "claims" / str(claim["metadata"]["uid"])


def volume_for(claim: Object, node_folder: Path) -> Object:
    """Return a volume that is reserved for the claim. The controller manager then binds the two."""
    metadata, spec = claim["metadata"], claim["spec"]
    return {
        "metadata": {"name": spec.get("volumeName") or f"pvc-{metadata['uid']}"},
        "spec": {
            **{key: spec[key] for key in ("accessModes", "storageClassName", "volumeMode") if key in spec},
            "capacity": spec["resources"]["requests"],
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "hostPath": {"path": str(claim_folder(node_folder, claim))},
        },
    }
