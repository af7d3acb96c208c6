"""A site written with the Client API, as FLARE's recipes expect."""

import nvflare.client as flare

flare.init()
constant = int(flare.get_site_name().removeprefix("site-")) ** 2
while flare.is_running():
    arrays = {name: array + constant for name, array in flare.receive().params.items()}
    flare.send(flare.FLModel(params=arrays))
