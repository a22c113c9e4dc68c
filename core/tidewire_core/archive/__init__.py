"""The SQL database, where ended generations and past days' usage are kept.

Importing SQLAlchemy takes a good part of a second, so these modules are imported only when
TIDEWIRE_DATABASE_URL is set.
"""
