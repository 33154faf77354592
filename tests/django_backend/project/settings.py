import json
import os

SECRET_KEY = "for tests"
USE_TZ = os.environ.get("USE_TZ") != "no"
TIME_ZONE = "Asia/Tokyo"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
INSTALLED_APPS = ["onward.django", "shop"]
DATABASES = {"default": json.loads(os.environ["DATABASE"])}
TASKS = {
    "default": {
        "BACKEND": "onward.django.Backend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {
            "token": os.environ["SUBMITTER_TOKEN"],
            "policies": {
                "shop.tasks.flaky": {"idempotent": True, "retry": {"backoff": 0}},
                "shop.tasks.note_once": {"verify": os.environ.get("READ_BACK", "shop.tasks.find_note")},
            },
        },
    }
}
