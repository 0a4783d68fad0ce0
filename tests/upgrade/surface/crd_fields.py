"""The kinds, with their fields, short names, columns and subresources."""


def nodes(schema, path):
    yield path, schema
    for name, inner in schema.get("properties", {}).items():
        yield from nodes(inner, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield from nodes(schema[key], f"{path}[]")


def served(version):
    """Yield the name, the CRD's spec and the entry of each API version that is served."""
    for crd in version.crds:
        for entry in crd["spec"]["versions"]:
            if entry["served"]:
                yield f"{crd['metadata']['name']}/{entry['name']}", crd["spec"], entry


def names(version):
    found = set()
    for name, spec, entry in served(version):
        found |= {f"{name} is {spec['scope']}", f"{name} has the kind {spec['names']['kind']}"}
        found |= {
            f"{name} is also {each}" for key in ("shortNames", "categories") for each in spec["names"].get(key, ())
        }
        found |= {f"{name} has the subresource {each}" for each in entry.get("subresources", ())}
        found |= {f"{name} has the column {each['name']}" for each in entry.get("additionalPrinterColumns", ())}
    return found


def fields(version):
    roots = ((entry["schema"]["openAPIV3Schema"], f"{name} ") for name, _, entry in served(version))
    return {path: schema for root in roots for path, schema in nodes(*root)}


def lost_crd_fields(released, later):
    lost, now = names(released) - names(later), fields(later)
    for path, before in fields(released).items():
        after = now.get(path)
        if after is None or after.get("type") != before.get("type"):
            lost.add(path)
            continue
        if "enum" in after:
            dropped = set(before["enum"]) - set(after["enum"]) if "enum" in before else {"any value"}
            lost |= {f"{path}: {value}" for value in dropped}
        newly_required = set(after.get("required", ())) - set(before.get("required", ()))
        lost |= {f"{path} without {name}" for name in newly_required}
    return lost
