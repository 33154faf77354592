import threading
from contextlib import closing

from onward.store.postgres.database import Postgres
from support.waiting import until


def test_servers_find_each_other_whichever_starts_first(new_database):
    url = new_database("postgres")
    heard = [threading.Semaphore(0), threading.Semaphore(0)]
    with closing(Postgres(url)) as early, closing(Postgres(url)) as late:
        early.listen(heard[0].release)
        late.listen(heard[1].release)
        for sender, count in ((early, heard[1]), (late, heard[0])):
            for _ in range(4):  # More than their greetings.
                until(lambda sender=sender, count=count: sender.notify() or count.acquire(timeout=0.1))
