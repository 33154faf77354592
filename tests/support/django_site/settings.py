import os

from support import mix

SECRET_KEY = "for tests"
INSTALLED_APPS = ["onward.django", "support.django_site"]
DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["SITE"], "OPTIONS": {"timeout": 30}}
}
POLICIES = {
    f"support.django_site.tasks.{kind}": {"retry": mix.CHILD_TIMING["retry"], **mix.HANDLERS[kind]}
    for kind in ("plain", "careful", "safe")
}
TASKS = {
    "default": {
        "BACKEND": "onward.django.Backend",
        "QUEUES": list(mix.QUEUES),
        "OPTIONS": {"token": os.environ.get("SUBMITTER_TOKEN"), "policies": POLICIES},
    }
}
