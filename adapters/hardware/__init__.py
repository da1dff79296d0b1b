"""What a connector's two halves stand on: threads, a clock, sockets, copy engines, and the
libraries that move bytes between machines. All of it is faked, and none of it knows of requests.

`machine` ties the parts together for one episode. The device's streams are in `engine/device`.
"""
