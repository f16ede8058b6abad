"""A database's address works as an application holds it, and its password shows nowhere."""

from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from sweeper.config.file import ConfigFile
from sweeper.config.interpolation import interpolate
from sweeper.config.urls import DatabaseUrl, fill_url
from sweeper.loader import load_jobs
from tests.support.process import invoke

RETAIN = 'kind = "retention"\ntable = "log"\nage_column = "at"\nretain = "30d"\n'


def parse(text):
    return DatabaseUrl.parse(text, Path("/"))


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("postgres://u:p@db:5432/x", "postgresql://u@db:5432/x"),
        ("postgresql+psycopg2://u%40a:p@DB/x", "postgresql://u%40a@DB/x"),
        ("postgresql://u:a?b=c@db/x", "postgresql://u@db/x"),
        ("postgresql://db/x?password=p&ssl=true", "postgresql://db/x?ssl=true"),
        *(
            (f"postgresql://{rest}",) * 2
            for rest in [
                "",
                "db/x?",
                "db/x?sslmode=require&",
                "db/x?user=u&sslmode=require&connect_timeout=3&sslcert=c.pem",
                "db/x?options=-c%20search_path%3Dapp",
                "/x?host=/var/run/postgresql",
                "/x?host=a&host=b",
                "%2Ftmp/x",
                "u@a:1,[::1]:2/x?target_session_attrs=read-write",
            ]
        ),
    ],
)
def test_the_address_that_names_a_store_is_as_released(text, address):
    assert str(parse(text)) == address


def test_a_digest_is_as_released(tmp_path):
    config = tmp_path / "sweeper.toml"
    url = "postgres://u:p@db/x?sslmode=require&options=-c%20a%3Db"
    config.write_text(f'[jobs.j]\n{RETAIN}database = "{url}"\ncron = "0 3 * * mon"')

    assert load_jobs(ConfigFile(config))["j"].digest[:16] == "8b81b8822711e200"


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://u:s3 cr@db:1/x?pgbouncer=true&connection_limit=1&pool_timeout=0",
        "postgresql+asyncpg://u:s3%20cr@db:1/x?prepared_statement_cache_size=0",
        "jdbc:postgresql://db:1/x?user=u&password=s3+cr&reWriteBatchedInserts=true",
        "jdbc:postgresql://db:1/x?tcpKeepAlive=true&password=s3%20cr&user=u",
        "host=db port=1 dbname=x user=u password='s3 cr'",
    ],
)
def test_every_form_names_the_same_store(text):
    url = parse(text)

    assert (str(url), url.password) == ("postgresql://u@db:1/x", "s3 cr")


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("jdbc:postgresql:x", "host=localhost dbname=x"),
        ("jdbc:postgresql://db?ssl=true", "host=db sslmode=verify-full"),
        ("jdbc:postgresql://db?ssl", "host=db sslmode=verify-full"),
        (
            "jdbc:postgresql://db?ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory",
            "host=db sslmode=require",
        ),
        (
            "jdbc:postgresql://a:1,b:2/?targetServerType=primary&ApplicationName=my+app",
            "host=a,b port=1,2 target_session_attrs=primary application_name='my app'",
        ),
        ("postgresql://db?ssl=true", "host=db sslmode=require"),
        ("postgresql+asyncpg://db?ssl=verify-ca", "host=db sslmode=verify-ca"),
        (
            "postgresql://db?sslmode=require&sslaccept=strict&sslcert=ca.pem",
            "host=db sslmode=verify-full sslrootcert=ca.pem",
        ),
        ("postgresql+psycopg://u@/x?host=a:1&host=b:2", "user=u dbname=x host=a,b port=1,2"),
        ("postgresql://?options=-c+a=b", "options='-c a=b'"),
        ("postgresql://localhost/x?host=/sql/a:b:c&schema=s", "host=/sql/a:b:c dbname=x"),
        ("postgresql://db/x?user=u@a&password=b/c", "host=db dbname=x user=u@a"),
        ("host=/run/pg dbname='a b?' user=u@a", "host=/run/pg dbname='a b?' user=u@a"),
        ("postgresql://u@/x?host=a&host=b", "user=u dbname=x host=a,b"),
        ("host=a,::1 port=7", "host=a,::1 port=7,7"),
        ("service=app port=7", "service=app port=7"),
    ],
)
def test_libpq_is_told_what_the_application_meant(text, meaning):
    url = parse(text)

    assert conninfo_to_dict(url.conninfo) == conninfo_to_dict(meaning)
    assert str(parse(str(url))) == str(url)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("postgresql://u:hunter2@db/x?shema=a", "did you mean 'schema'"),
        ("postgresql://u:hunter2@db/x?sslidentity=a.p12", "sslcert and sslkey"),
        ("postgresql://u:hunter2@db/x?sslmode=on", "must be one of"),
        ("postgresql://u:hunter2/x", "port must be a number"),
        ("postgresql://db/x?password=a&hunter2", "rest of a password"),
        ("postgresql://db/x?Password=hunter2", "did you mean 'password'"),
        ("jdbc:postgresql://db/x;user=u;password=hunter2", "options are written as"),
        ("jdbc:postgresql://db/x?readOnly=true&password=hunter2", "readOnly only as false"),
        ("jdbc:postgresql://db/x?socketFactory=a&password=hunter2", "'socketFactory'"),
        ("jdbc:postgresql://db/x?foo=1&password=hunter2@a/b", "'foo'"),
        ("postgresql://db/x?schema=a?password=hunter2", "options are written as"),
        ("postgresql://u:hunter2@db/x?schema=", "schema is empty"),
        ("host=db password=a hunter2", "single quotes"),
        ("host=db;password=hunter2", "spaces between"),
        ("Host=db;Password=hunter2", "spaces between"),
        ("dbname=postgresql://u:hunter2@db/x", "spaces between"),
    ],
)
def test_what_cannot_be_honoured_is_refused_without_its_password(text, problem):
    with pytest.raises(ValueError, match=problem) as refusal:
        parse(text)

    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("password", ["a b'c\\d&e+f%41@/?x=", ""])
@pytest.mark.parametrize(
    "text",
    [
        "jdbc:postgresql://db/x?password=${PW}&user=u",
        "host=db password=${PW} user=u dbname=x",
        "password='${PW}' host=db user=u dbname=x",
    ],
)
def test_a_password_from_the_environment_may_hold_anything(monkeypatch, text, password):
    monkeypatch.setenv("PW", password)

    url = parse(interpolate(text, Path()))

    assert (str(url), url.password) == ("postgresql://u@db/x", password or None)


@pytest.mark.parametrize("template", ["host={h} dbname=x_{id}", "jdbc:postgresql://{h}/x_{id}"])
def test_a_value_stays_in_its_place_in_a_template(template):
    url = parse(fill_url(template, {"h": "db.example", "id": "1 host=b?host=c"}))

    assert conninfo_to_dict(url.conninfo) == {"host": "db.example", "dbname": "x_1 host=b?host=c"}


@pytest.fixture
def shop(platform):
    """A database with an old row of `log` in each of three schemas, and none in `empty`."""
    database = platform.create_database("shop")
    database.execute("CREATE SCHEMA empty")
    for schema in ("public", '"App"', "app"):
        database.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        database.execute(f"CREATE TABLE {schema}.log (id int PRIMARY KEY, at timestamptz)")
        database.execute(
            f"INSERT INTO {schema}.log VALUES (1, '2001-01-01'), (2, now()), (3, now())"
        )
    return database


def sweep(platform, url, more=""):
    config = platform.root / "own.toml"
    config.write_text(f'[jobs.j]\n{RETAIN}mode = "on"\ndatabase = "{url}"\n{more}')
    return invoke("-c", config, "run", "j")


@pytest.mark.layouts("postgres-shared")
@pytest.mark.parametrize(
    ("option", "swept"),
    [("schema=App", ['"App"']), ("currentSchema=empty,App", ["app"]), ("schema=empty", [])],
)
def test_only_the_schema_in_the_url_is_swept(platform, shop, option, swept):
    result = sweep(platform, f"{shop.url}?{option}")

    left = {s: shop.execute(f"SELECT * FROM {s}.log") for s in ("public", '"App"', "app")}
    assert [schema for schema, rows in left.items() if len(rows) == 2] == swept
    assert result.code == (0 if swept else 1)


@pytest.mark.layouts("postgres-shared")
def test_scopes_whose_urls_name_other_schemas_are_other_stores(platform, shop):
    jdbc = f"jdbc:postgresql://{shop.url.partition('@')[2]}?user=postgres&currentSchema=app"
    shop.execute("CREATE TABLE public.scopes (scope_id text PRIMARY KEY, url text)")
    shop.execute(
        "INSERT INTO scopes VALUES ('a', :a), ('b', :b)", a=jdbc, b=f"{shop.url}?schema=App"
    )
    config = platform.root / "own.toml"
    config.write_text(
        f'[state]\nurl = "{shop.url}?schema=empty&pgbouncer=true"\n'
        f'[fleet]\ndirectory = "{shop.url}"\nstores.column = "url"\n[jobs.j]\n{RETAIN}mode = "on"'
    )

    assert invoke("-c", config, "run", "j").code == 0

    assert [len(shop.execute(f"TABLE {s}.log")) for s in ("public", '"App"', "app")] == [3, 2, 2]
    assert shop.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'empty'")


@pytest.mark.layouts("postgres-shared")
def test_init_reads_only_the_schema_in_the_url(platform, shop):
    config = platform.root / "first.toml"

    assert invoke("init", f"{shop.url}?schema=App&pgbouncer=true", "-c", config).code == 0

    [job] = load_jobs(ConfigFile(config)).values()
    assert str(job.settings.database) == f"{shop.url}?schema=App"
    assert job.settings.table == "App.log"


@pytest.mark.layouts("postgres-shared")
def test_a_restore_goes_into_the_schema_in_the_url(platform, shop):
    assert (
        sweep(platform, f"{shop.url}?schema=app", 'archive = "a"\n[sinks.a]\nurl = "a"').code == 0
    )

    restore = ("archive", "restore", "j", "--all", "--into", f"{shop.url}?schema=empty")
    assert invoke("-c", platform.root / "own.toml", *restore).code == 0

    assert shop.execute("SELECT id FROM empty.log") == [(1,)]
    assert len(shop.execute("TABLE app.log")) == 2
