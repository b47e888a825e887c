"""The functions that the examples in the docs leave to the reader."""

import time

from tests.support.sidelog import note


def _noting(name, seconds=0):
    def stub(*args):
        note(name, "start", args)
        time.sleep(seconds)
        note(name, "end", args)

    return stub


mail_digest = _noting("mail_digest")
download_rates = _noting("download_rates")
delete_old_carts = _noting("delete_old_carts")
update_index = _noting("update_index")
render = _noting("render")
call_gateway = _noting("call_gateway")
make_thumbnail = _noting("make_thumbnail")
show_album = _noting("show_album")
# Long enough to overlap, unless something prevents it.
write_report = _noting("write_report", 0.1)
book = _noting("book", 0.05)


def ask_for_price(carrier):
    return {"road": 12, "rail": 9}.get(carrier)


def photos_in(album_id):
    return [1, 2, 3]
