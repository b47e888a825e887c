"""Empty the database after a transactional test, at a fraction of what Django's flush costs."""

from django.db import connection

# No test changes these two, so they need not be emptied and filled again.
_WRITTEN_TO = """
SELECT oid::regclass::text FROM pg_class
WHERE relname = ANY(%s) AND relname NOT IN ('auth_permission', 'django_content_type')
    AND pg_table_is_visible(oid) AND pg_relation_size(oid) > 0
"""


def flush_written_tables(test_case):
    with connection.cursor() as cursor:
        cursor.execute(_WRITTEN_TO, [connection.introspection.django_table_names()])
        if tables := [name for (name,) in cursor.fetchall()]:
            cursor.execute(f"TRUNCATE {', '.join(tables)} CASCADE")
