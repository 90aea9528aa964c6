"""The example rules for Prometheus."""

import re

from tests.support.prometheus import EXAMPLES, promtool


def test_the_example_rules_fire_when_they_should_and_not_before():
    promtool("check", "config", "prometheus.yaml")
    promtool("test", "rules", "alerts.test.yaml")
    names = re.compile(r"alert(?:name)?: (\w+)")
    rules, tested = (
        set(names.findall((EXAMPLES / name).read_text())) for name in ("alerts.yaml", "alerts.test.yaml")
    )
    assert rules == tested
