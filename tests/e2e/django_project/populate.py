"""Has django-tenants build a fleet in the empty database whose URL is the argument."""

import sys
import tempfile
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command
from psycopg.conninfo import conninfo_to_dict

APPS = ["django_tenants", "customers", "shop"]


def set_up(url):
    options = conninfo_to_dict(url)
    database = {"NAME": options.pop("dbname"), "OPTIONS": options}
    settings.configure(
        DATABASES={"default": {"ENGINE": "django_tenants.postgresql_backend", **database}},
        DATABASE_ROUTERS=["django_tenants.routers.TenantSyncRouter"],
        DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
        INSTALLED_APPS=[*APPS, "django.contrib.contenttypes"],
        # `shop` is in `public` too, which is where a search path would fall through to.
        SHARED_APPS=[*APPS, "django.contrib.contenttypes"],
        TENANT_APPS=["shop"],
        TENANT_MODEL="customers.Client",
        TENANT_DOMAIN_MODEL="customers.Domain",
        MIGRATION_MODULES={app: f"made.{app}" for app in ("customers", "shop")},
    )
    django.setup()
    call_command("makemigrations", "customers", "shop", verbosity=0)
    call_command("migrate_schemas", shared=True, verbosity=0)


def populate():
    from customers.models import Client
    from django_tenants.utils import schema_context
    from shop.models import Event

    # `bulk_create` skips the `save` that would create the schema.
    Client.objects.bulk_create([Client(schema_name="missing")])
    tenants = ["acme", "Big-Co"]
    for name in tenants:
        Client(schema_name=name).save(verbosity=0)
    for name in ["public", *tenants]:
        with schema_context(name):
            for _ in range(3):
                Event.objects.create(type="order.placed", payload={"tenant": name})


with tempfile.TemporaryDirectory() as folder:
    for package in ("customers", "shop"):
        migrations = Path(folder, "made", package)
        migrations.mkdir(parents=True)
        (migrations / "__init__.py").touch()
    sys.path.append(folder)
    set_up(sys.argv[1])
    populate()
