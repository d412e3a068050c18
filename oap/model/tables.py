"""What analyzers store besides metrics. Each docstring lists the columns; see `Table` and `Output.records`."""

from oap.metrics.states import Table
from oap.model.time import Step

_DAILY = (Step.DAY,)

SERVICES = Table("services", steps=_DAILY)
"""entity, layer, `last:max`."""
INSTANCES = Table("instances", steps=_DAILY)
"""entity, `first:min`, `last:max`."""
PROPERTIES = Table("properties", steps=_DAILY)
"""entity (an instance), name, `value:max` (see `stamped`)."""
ENDPOINTS = Table("endpoints", steps=_DAILY)
"""entity, `last:max`."""
ALIASES = Table("aliases", steps=_DAILY)
"""entity (an address, as text), `instance:max` (a stamped instance id)."""

SERVICE_CALLS = Table("service_calls")
"""entity (a relation), component (its id), `client:sum`, `server:sum`: the calls that each side saw."""
INSTANCE_CALLS = Table("instance_calls")
"""entity (a relation), `client:sum`, `server:sum`."""
ENDPOINT_CALLS = Table("endpoint_calls")
"""entity (a relation), `server:sum`."""

TAGS = Table("tags", steps=_DAILY)
"""entity (`KIND:key`), value, `SUGGESTED`: the values most recently seen on stored records."""
SUGGESTIONS = 100
SUGGESTED = f"last:top{SUGGESTIONS}"
REJECTS = Table("rejects", steps=_DAILY)
"""entity (`KIND:reason`), `count:sum`, `last:max`."""
REJECT_SAMPLES = Table("reject_samples", steps=_DAILY)
"""entity (`KIND:reason`), detail, `last:top10`."""
LANES = Table("lanes", steps=_DAILY)
"""entity (a lane), `offered:sum`, `stored:sum`, `refused:sum`. Written only while `Pipeline.audits_lanes`."""

SEGMENTS = "segments"
"""Records: time (start), rank (duration in ms), service, instance, endpoint (ids), trace, segment, error (bool),
data (a SegmentObject). Indexed by service, instance, endpoint, trace, error and every tag of every span."""
LOGS = "logs"
"""Records: time, service, instance, endpoint (ids; the last two null if not sent), trace, segment ("" if none), span,
type (TEXT, JSON or YAML), content, tags (a list of key and value). Indexed by service, instance, endpoint, trace and
every tag."""
EVENTS = "events"
"""Records, one for each report: time (its start, else its end), uuid, service, instance, endpoint (names, or ""), name,
type (Normal or Error), message, parameters (a list of key and value), start, end (0 if not sent), layer. Indexed by
uuid and service."""
