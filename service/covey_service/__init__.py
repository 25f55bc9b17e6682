"""The Covey service: engines, the use cases built on them, the gRPC server and the command line."""

from covey.version import __version__ as _sdk_version

_REQUIRED_SDK_VERSION = "0.2.0"

# An installed covey-client precedes the SDK in this distribution's wheel, and the service uses its internals.
if _sdk_version != _REQUIRED_SDK_VERSION:
    raise ImportError(
        f"covey-service {_REQUIRED_SDK_VERSION} cannot use covey-client {_sdk_version}: "
        "uninstall covey-client, since covey-service includes the SDK"
    )
