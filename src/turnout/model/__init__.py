"""Plain data that the layers share: settings, addresses, policies, REST bodies, job specs, errors."""
