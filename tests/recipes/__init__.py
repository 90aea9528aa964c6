"""The importer's tests, and a check of any folder of recipes. The recipes in the tests are invented."""
