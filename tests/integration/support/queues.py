"""Queues in native frames."""

from wire import Peer, blob, request, send


def push(data, device="", queue="q", **terms):
    return send(queue, device, blob(data), push=terms)


def pop(peer, queue="q", **fields):
    """Gives the fields of a request about the items, and their data."""
    lease = peer.ask(request(pop={"name": queue, **fields})).lease
    ids, contents = [], []
    for _ in lease.deliveries:
        bundle = peer.ask(b"").bundle
        ids.append(bundle.version)
        contents.append(peer.read_data(bundle))
    return {"name": queue, "lease": lease.id, "items": ids}, contents


def figures(peer):
    return {queue.name: queue for queue in peer.ask(request(list_queues={})).queues}


def contents(daemon):
    """It leaves the items in their queues."""
    with Peer(daemon.address) as peer:
        queues = [name for name, queue in figures(peer).items() if queue.length]
        return {name: pop(peer, name, count=1024)[1] for name in queues}
