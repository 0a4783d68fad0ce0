"""The refusals of an API server."""


class StatusError(Exception):
    def __init__(self, code, reason, message, details=None):
        super().__init__(f"{code} {reason}: {message}")
        self.code = code
        self.status = {
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": message,
            "reason": reason,
            "details": details or {},
            "code": code,
        }


def _about(resource, name, code, reason, template):
    group = resource.api_version.rpartition("/")[0]
    subject = f'{resource.plural}{"." if group else ""}{group} "{name}"'
    details = {"name": name, "kind": resource.plural} | ({"group": group} if group else {})
    return StatusError(code, reason, template.replace("{}", subject, 1), details)


def not_found(resource, name):
    return _about(resource, name, 404, "NotFound", "{} not found")


def already_exists(resource, name):
    return _about(resource, name, 409, "AlreadyExists", "{} already exists")


def conflict(resource, name, why):
    return _about(resource, name, 409, "Conflict", f"Operation cannot be fulfilled on {{}}: {why}")


def forbidden(resource, name, why):
    return _about(resource, name, 403, "Forbidden", f"{{}} is forbidden: {why}")


def invalid(resource, name, why):
    """`why` starts with the field's path."""
    field, _, message = why.partition(": ")
    details = {"name": name, "causes": [{"field": field, "message": message}]}
    return StatusError(422, "Invalid", f'{resource.kind} "{name}" is invalid: {why}', details)


def bad_request(why):
    return StatusError(400, "BadRequest", why)


def expired(why):
    return StatusError(410, "Expired", why)
