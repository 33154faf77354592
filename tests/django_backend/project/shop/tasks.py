import os
import signal
from decimal import Decimal

from django.db import connection

from .models import Note

try:
    from django.tasks import signals, task
except ImportError:
    from django_tasks import signals, task

heard = []
for name in ("enqueued", "started", "finished"):
    getattr(signals, f"task_{name}").connect(lambda name=name, **_: heard.append(name), weak=False)


@task(priority=5)
def note(text, times=1):
    return Note.objects.create(text=text * times).text


@task
def note_once(text):
    return Note.objects.create(text=text).text


def forgets_to_return(text):
    find_note(text)


def find_note(text):
    return Note.objects.filter(text=text).values("id").first()


@task(queue_name="mail")
async def count_notes():
    return await Note.objects.acount()


@task
def divide(number):
    try:
        return str(Decimal(1) / number)
    except ArithmeticError as error:
        raise Note.DoesNotExist("No such share.") from error


@task(takes_context=True)
def flaky(context):
    if context.attempt == 1:
        raise ConnectionResetError
    return [context.attempt, context.task_result.id, heard[-3:], len(context.task_result.errors)]


@task
def break_connection():
    Note.objects.count()
    connection.connection.close()


@task
def crash():
    os.kill(os.getpid(), signal.SIGKILL)
