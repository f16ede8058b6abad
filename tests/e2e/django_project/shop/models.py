from django.db import models


class Event(models.Model):
    type = models.TextField()
    payload = models.JSONField()
    created = models.DateTimeField(auto_now_add=True)
    drained_at = models.DateTimeField(null=True)
