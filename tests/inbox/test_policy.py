from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings, strategies as st

from lazy_dagster.inbox import Delivery, InboxPolicy, Sender
from lazy_dagster.inbox.headers import Headers, split
from lazy_dagster.inbox.identity import Identity
from tests.inbox.mail import KNOWN, POLICY, TRUSTED, mail

PASS = "mx.example; dmarc=pass header.from=bank.example"
seeded = settings(derandomize=True, deadline=None, database=None)


def sender(*verdicts, from_=TRUSTED):
    head = "".join(f"Authentication-Results: {verdict}\n" for verdict in verdicts)
    return Headers(f"{head}From: {from_}\n\n").sender(["mx.example"])


@pytest.fixture
def screen(registry):
    def screen(raw, policy=POLICY):
        delivery = Delivery(
            head=split(raw)[0], raw=registry.put(raw), received_at=datetime.now(UTC)
        )
        return policy.screen(delivery).action

    return screen


@pytest.mark.parametrize(
    "verdict",
    [
        PASS,
        "MX.Example 1; DMARC=Pass (p=REJECT (nested) sp=NONE) header.from=Bank.Example",
        '"mx.example"; dmarc=pass reason="fine; really" header.from="bank.example"',
        "mx.example;\n dkim=pass header.i=@bank.example header.s=k1 header.b=a/b+c;\n spf=pass"
        " (mx.example: domain of t@bank.example designates 192.0.2.1) smtp.mailfrom=t@bank.example",
        "mx.example; dkim=fail header.d=x.example; dkim=pass header.d=bank.example; dmarc=none",
    ],
)
def test_an_aligned_pass_from_the_trusted_receiver_verifies(verdict):
    assert sender(verdict) == Sender(TRUSTED, True)


@pytest.mark.parametrize(
    "verdicts",
    [
        [],
        [""],
        ["mx.example; none"],
        ["dmarc=pass header.from=bank.example"],
        ["mx.example.other.example; dmarc=pass header.from=bank.example"],
        ["other.example (mx.example); dmarc=pass header.from=bank.example"],
        ["mx.example; dmarc=pass"],
        ["mx.example; dmarc=pass header.from=other.example"],
        ["mx.example; dmarc=pass header.from=bank.example.other.example"],
        ["mx.example; dmarc=pass header.from=other.example header.from=bank.example"],
        ["mx.example; dmarc=passable header.from=bank.example"],
        ["mx.example; spf=pass smtp.mailfrom=bank.example"],
        ["mx.example; dkim=pass header.d=other.example header.i=@bank.example"],
        ["mx.example; dkim=pass header.d=other.example; dkim=fail header.d=bank.example"],
        ["mx.example; dkim=pass header.d=bank.example; dmarc=fail header.from=bank.example"],
        ["mx.example; dmarc=pass header.from=ban\u212a.example"],
        # Copies that the sender wrote lie below the receiver's own.
        ["mx.example; dmarc=fail header.from=bank.example", PASS],
        ["mx.example; none", PASS],
        ["backup.example; none", PASS],
        # The sender's text, as the receiver quotes it.
        ["mx.example; spf=fail (of x; dmarc=pass header.from=bank.example )"],
        ["mx.example; spf=fail (of x\\); dmarc=pass header.from=bank.example )"],
        ['mx.example; spf=fail smtp.mailfrom="x; dmarc=pass header.from=bank.example "@o.example'],
        ["mx.example; spf=fail (x); dmarc=pass header.from=bank.example (); dmarc=fail"],
        ["mx.example; spf=fail (x); dmarc=pass header.from=bank.example ((); dmarc=fail"],
        ['mx.example; dmarc=pass header.from=bank.example; x="; dmarc=fail'],
        ["mx.example; spf=fail smtp.helo==?utf-8?q?=3B_dmarc=3Dpass_header.from=3Dbank.example?="],
    ],
)
def test_nothing_else_verifies(verdicts):
    assert sender(*verdicts) == Sender(TRUSTED, False)


OUTSIDE = "Received: from out.bank.example (out.bank.example [192.0.2.7]) by mx.example with ESMTPS"
LMTP = "Received: from mx.example ([10.0.0.2]) by store.example with LMTP id 1"
LOOPBACK = "Received: from filter (localhost [IPv6:::1]) by mx.example (Postfix) with ESMTP"
SPF, DKIM = "mx.example; spf=pass", "mx.example; dkim=pass header.d=bank.example"
MICROSOFT = (
    "spf=pass (sender IP is 192.0.2.7)\n smtp.mailfrom=bank.example; dkim=pass (signature was "
    "verified)\n header.d={};dmarc={} action=none\n header.from=bank.example;compauth=pass"
).format


EXCHANGE = "Received: from A.prod.outlook.com (2603:10a6::7) by\n B.PROD.OUTLOOK.COM with HTTPS"
EDGE = "Received: from out.bank.example (192.0.2.7) by C.mail.protection.outlook.com (10.0.0.3)"


def verified(lines, *receivers):
    named = (
        x if x.startswith(("Received", "X-")) else f"Authentication-Results: {x}" for x in lines
    )
    return (
        Headers("\n".join([*named, f"From: {TRUSTED}"]))
        .sender(receivers or ["mx.example"])
        .verified
    )


@pytest.mark.parametrize(
    "lines",
    [
        [SPF, DKIM, OUTSIDE],
        [SPF, "X-Spam: no", PASS, OUTSIDE, "mx.example; dmarc=fail"],
        [LMTP, LOOPBACK, "mx.example; x-ptr=pass", "mx.example; arc=none", PASS, OUTSIDE],
        [LMTP, "mx.example; dmarc=none", DKIM, OUTSIDE],
        [OUTSIDE, PASS, SPF],
        [PASS, PASS],
    ],
)
def test_a_receiver_may_write_a_header_for_each_check(lines):
    assert verified(lines)


@pytest.mark.parametrize(
    "lines",
    [
        [SPF, OUTSIDE, PASS],
        [OUTSIDE, SPF, PASS],
        [LMTP, OUTSIDE, SPF, PASS, OUTSIDE],
        [OUTSIDE, LMTP, SPF, DKIM, OUTSIDE],
        ["Received: from out.bank.example by mx.example", SPF, PASS],
        ["Received: from [127.0.0.1] (x [IPv6:2001:db8::1]) by mx.example", SPF, PASS],
        ["Received: from x by y with LMTP (x [192.0.2.7]) by mx.example", SPF, PASS],
        ["Received: from pc (pc [10.0.0.9]) by mx.example for <LMTP@firm.example>", SPF, PASS],
        ["Received: from unknown (HELO 127.0.0.1) (2001:db8::7) by mx.example", SPF, PASS],
        ["Received: from 127.0.0.1 (2001:db8:0:1:2:3:4:5) by mx.example", SPF, PASS],
        [SPF, "other.example; spf=pass", PASS, OUTSIDE],
        ["mx.example; dkim=none", DKIM, OUTSIDE],
        ["mx.example; dmarc=none", PASS, OUTSIDE],
        [DKIM, "mx.example; dmarc=fail header.from=bank.example", OUTSIDE],
    ],
)
def test_a_header_that_the_sender_could_have_written_counts_for_nothing(lines):
    assert not verified(lines)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([EXCHANGE, EXCHANGE, MICROSOFT("bank.onmicrosoft.example", "pass"), EDGE], True),
        ([EXCHANGE, EDGE, MICROSOFT("bank.example", "pass")], False),
        ([OUTSIDE, EXCHANGE, MICROSOFT("bank.example", "pass"), EDGE], False),
        ([OUTSIDE.replace("from", "from x by x.outlook.com"), MICROSOFT("x", "pass")], False),
        ([EXCHANGE, "microsoft365; dmarc=pass header.from=bank.example"], False),
        ([MICROSOFT("bank.example", "bestguesspass")], True),
        ([MICROSOFT("other.example", "bestguesspass")], False),
        ([MICROSOFT("bank.example", "fail"), MICROSOFT("bank.example", "pass")], False),
        (["spf=none", MICROSOFT("bank.example", "pass")], False),
        (["other.example; none", MICROSOFT("bank.example", "pass")], False),
    ],
)
def test_the_nameless_header_of_microsoft_365_counts_only_where_it_is_trusted(lines, expected):
    assert verified(lines, "microsoft365") == expected
    assert not verified(lines)


def test_one_receiver_does_not_vouch_for_a_header_in_the_name_of_another():
    assert not verified(["backup.example; spf=pass", PASS], "mx.example", "backup.example")


@pytest.mark.parametrize(
    "from_",
    [
        "Treasury <Treasury@Bank.Example>",
        '"Desk, Treasury" <treasury@bank.example>',
        "Bank Inc. <treasury@bank.example>",
        "Trésorerie <treasury@bank.example>",
        "=?utf-8?q?Tr=C3=A9sorerie?=\n <treasury@bank.example>",
        "treasury@bank.example (Treasury)",
        '"treasury@bank.example" <treasury@bank.example>',
        '"=?iso-8859-1?Q?J=FCrg?=" <treasury@bank.example>',
        "=?utf-8?q?Desk,_FX?=<treasury@bank.example>",
        "=?zz?b?!?= <treasury@bank.example>",
        "Desk, Treasury <treasury@bank.example>",
        "[EXT] Treasury: FX; Zurich <treasury@bank.example>",
        "Treasury @ Bank Inc. <treasury@bank.example>",
        "Treasury@Bank.Example <treasury@bank.example>",
        "Pat \"PJ O'Brien :) < treasury@bank.example > (FX)",
        '"for intern@bank.example" (or (not) a@b.example) <treasury@bank.example>',
    ],
)
def test_the_usual_ways_to_write_a_sender_are_read(from_):
    assert sender(PASS, from_=from_) == Sender(TRUSTED, True)


@pytest.mark.parametrize(
    "from_",
    [
        "",
        '"treasury@bank.example" <intern@bank.example>',
        "treasury@bank.example <intern@bank.example>",
        "intern@bank.example <treasury@bank.example>",
        "treasury@bank.example, intern@bank.example",
        "<intern@bank.example>, <treasury@bank.example>",
        '"intern"@bank.example <treasury@bank.example>',
        "intern @ bank . example <treasury@bank.example>",
        '"intern@bank.example"" <treasury@bank.example>',
        "not.treasury@bank.example <treasury@bank.example>",
        "intern@bank.example (<treasury@bank.example>",
        "<treasury@bank.example> intern@bank.example",
        "treasury@bank.example\nFrom: intern@bank.example",
        "=?utf-8?q?treasury?=@bank.example",
        "treasury@bank.example@other.example",
        "<@other.example:treasury@bank.example>",
        "treasury@ban\u212a.example",
        "(" * 1_500 + "treasury@bank.example",
    ],
)
def test_an_ambiguous_from_is_not_the_trusted_sender(from_):
    assert sender(PASS, from_=from_).address != TRUSTED


@seeded
@given(st.lists(st.sampled_from([*'();"\\ ', "dmarc=pass", "header.from=bank.example"])))
def test_no_text_that_the_receiver_copies_turns_its_fail_into_a_pass(pieces):
    copied = "".join(pieces).replace(")", "", 1)
    fail = "dmarc=fail header.from=bank.example"
    for verdict in (f"mx.example; spf=none ({copied}); {fail}", f"mx.example; {fail}; x={copied}"):
        assert not sender(verdict).verified


@seeded
@given(st.lists(st.sampled_from([b"\nFrom:", b"\nDate:", b"\nTo:", b"@", b"<"]) | st.binary()))
def test_any_bytes_get_a_key_and_a_rejection(pieces):
    head, body = split(b"X:" + b"".join(pieces))
    headers = Headers(head)
    assert Identity.of(headers, body, POLICY.receivers).key.endswith("-u")
    assert TRUSTED not in headers.recipients()
    assert headers.date() is None
    assert not headers.sender(POLICY.receivers).verified


def test_the_default_is_to_reject(screen):
    assert screen(mail("a"), InboxPolicy()) == "reject"
    assert screen(mail("a", "intern@bank.example")) == "reject"
    assert screen(mail("a", dmarc="fail")) == "reject"
    assert screen(mail("a", KNOWN, dmarc="fail")) == "reject"
    assert screen(mail("a", "sales@sub.vendor.example")) == "reject"
    assert [screen(mail("a")), screen(mail("a", KNOWN))] == ["allow", "queue"]


def test_the_closest_entry_decides_and_a_tie_goes_to_the_stricter(screen):
    policy = replace(POLICY, allow=["@bank.example", KNOWN], queue=["*", KNOWN], reject=[TRUSTED])
    senders = [TRUSTED, "ops@bank.example", KNOWN, "a@other.example"]
    assert [screen(mail("a", s), policy) for s in senders] == ["reject", "allow", "queue", "queue"]


def test_unverified_mail_can_at_most_be_queued(screen):
    policy = replace(POLICY, allow=["*"], unverified="queue")
    assert screen(mail("a", dmarc="none"), policy) == "queue"


@pytest.mark.parametrize(
    "date", ["Thu, 15 Jan 2015 10:30:00 +0100", "soon", "1 Jan 9999 0:00 -2359"]
)
def test_old_or_undated_mail_waits_for_a_person(screen, date):
    assert screen(mail("a", date=date)) == "queue"


def test_mail_that_was_written_to_someone_else_waits_for_a_person(screen):
    assert screen(mail("a"), replace(POLICY, addressed_to=["Desk@firm.example"])) == "allow"
    elsewhere = replace(POLICY, addressed_to=["pay@firm.example"])
    assert screen(mail("a"), elsewhere) == "queue"
    assert screen(mail("a", above="To: pay@firm.example\n"), elsewhere) == "queue"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"receivers": []}, "A From header proves nothing"),
        ({"receivers": "mx.example"}, "receivers is a list"),
        ({"receivers": [""]}, "receivers is a list"),
        ({"allow": ["bank.example"]}, "A sender is"),
        ({"reject": ["*@bank.example"]}, "A sender is"),
        ({"unverified": "allow"}, "unverified is"),
    ],
)
def test_a_policy_that_would_not_do_what_it_says_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        replace(POLICY, **settings)
