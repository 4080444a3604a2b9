from base64 import b64encode
from email.message import EmailMessage
from email.policy import SMTP
from urllib.parse import quote

import pytest
from hypothesis import given, settings, strategies as st

from lazy_dagster.inbox.mime import File, take_apart

seeded = settings(derandomize=True, deadline=None, database=None)
PDF = b"Content-Type: application/pdf; name=bill.pdf\n\n%PDF"
BILL = File("bill.pdf", "application/pdf", b"%PDF")


def text(body, kind="plain"):
    return f"Content-Type: text/{kind}\n\n{body}".encode()


def multipart(kind, *parts, boundary=None):
    mark = (boundary or kind).encode()
    body = b"".join(b"--%s\n%s\n" % (mark, part) for part in parts)
    return b"Content-Type: multipart/%s; boundary=%s\n\n%s--%s--\n" % (
        kind.encode(),
        mark,
        body,
        mark,
    )


@pytest.mark.parametrize(
    ("label", "codec", "words"),
    [
        ("GB2312", "gbk", "銀行轉賬"),
        ("iso-8859-1", "cp1252", "5 € “net”"),
        ("windows-874", "cp874", "ธนาคาร"),
        ("ks_c_5601-1987", "cp949", "똠 송금"),
        ("shift_jis", "cp932", "①振込"),
        ("iso-8859-8-i", "iso-8859-8", "תשלום"),
        ("iso-2022-jp", "iso-2022-jp", "振込"),
        ("UTF-8", "utf-8", "Grüezi"),
        ("utf-8", "utf-8-sig", "Grüezi"),
        ("gb2312", "gb18030", "5 € 𠮷"),
        *((label, label, "Grüezi") for label in ("latin-1", "utf_8", "utf-16")),
        ("cp932", "cp932", "①振込"),
    ],
)
def test_text_is_read_under_the_labels_that_mail_bears(label, codec, words):
    data = words.encode(codec)
    word = f"=?{label}?B?{b64encode(data).decode()}?="
    body = f'Content-Type: text/plain; charset="{label}"\n\n'.encode() + data
    file = f'Content-Type: a/b; name="{word}"\n\n'.encode()
    escaped = f"Content-Type: a/b; name*={label}''{quote(data)}\n\n".encode()
    raw = f"Subject: {word}\n".encode() + multipart("mixed", body, file, escaped)
    assert take_apart(raw) == (words, words, [File(words, "a/b", b"")] * 2)


@pytest.mark.parametrize(
    ("written", "subject"),
    [
        ("=?iso-2022-jp?B?GyRCLSEbKEI=?=\n =?iso-2022-jp?B?GyRCPzY5fhsoQg==?=", "①振込"),
        ("Re:=?utf-8?q?Z=C3=BC?=rich =?utf-8*de?b?w7w?= =?latin1?Q?a_b?=", "Re:Zürich üa b"),
        ("Åre C:\\Users =?utf-8?q?f=C3=BCr?=  you\n\tall", "Åre C:\\Users für  you\tall"),
        ("=?utf-8?b?w7wab?=", "=?utf-8?b?w7wab?="),
    ],
)
def test_encoded_words_are_read_among_others(written, subject):
    assert take_apart(f"Subject: {written}\n\nGrüezi".encode()) == (subject, "Grüezi", [])


@pytest.mark.parametrize("label", ["unknown-8bit", "punycode", "cp850", "utf-7"])
def test_an_unknown_label_keeps_the_plain_letters_and_the_original(label):
    raw = f"Subject: =?{label}?q?May?=\nContent-Type: text/plain; charset={label}\n\nPay 5".encode()
    assert take_apart(raw) == ("May", "Pay 5", [File("original.eml", "message/rfc822", raw)])


@pytest.mark.parametrize("written", ["latin1 (Western)", '"latin1" format=flowed'])
def test_what_stands_beside_a_label_is_not_part_of_it(written):
    raw = f"Content-Type: text/plain; charset={written}\n\nfür".encode("latin1")
    assert take_apart(raw) == ("", "für", [])


@pytest.mark.parametrize("written", ["mixed (a comment)", '"mixed" charset=utf-8', "mixed, a=b"])
def test_what_stands_beside_a_boundary_is_not_part_of_it(written):
    raw = multipart("mixed", text("Pay"), PDF).replace(b"=mixed", f"={written}".encode())
    assert take_apart(raw) == ("", "Pay", [BILL])


def both_renderings(plain, markup):
    return take_apart(multipart("alternative", text(plain), text(markup, "html")))[1]


LETTER = "Dear Pat, as agreed on the phone this morning, please {} to the usual account."


@pytest.mark.parametrize(
    ("plain", "markup"),
    [
        ("pay it", "pay it, <b>but only 500</b>"),
        ("pay 500", "do <b>not</b> pay 500"),
        ("pay 1,500.00", "pay 500.00"),
        ("pay 100", "pay <b>100</b>0"),
        ("pay 1.500", "pay 1,500"),
        ("book 500", "book -500"),
        ("book 500", "book &minus;500"),
        ("pay $500", "pay &euro;500"),
        ("pay Ann 5 and Bob 9", "pay Ann 9 and Bob 5"),
        ("pay here", '<a href="https://pay.example/7">pay here</a>'),
        ("pay <https://pay.example/71>", '<a href="https://pay.example/7">pay</a>'),
        ("pay if a", "pay if a < 5 or b > 7"),
    ],
)
def test_what_only_one_rendering_says_is_in_the_text(plain, markup):
    plain, markup = LETTER.format(plain), f"<p>{LETTER.format(markup)}</p>"
    assert both_renderings(plain, markup) == f"{plain}\n{markup}"


@pytest.mark.parametrize(
    ("plain", "markup"),
    [
        (
            "Zahlung: 1'500.00 €\n\n  *   Heute\n\nAnn<mailto:ann@bank.example>\n"
            "Portal<https://bank.example/?a=1&copy=2>\n[cid:image001.png@01D]",
            '<html xmlns:o="urn:office"><head><style><!-- p.MsoNormal {margin:0cm} --></style>'
            '<!--[if gte mso 9]><xml><o:idmap data="1"/>Normal 0</xml><![endif]--></head><body>'
            '<p class=MsoNormal><span lang="DE">Zahl</span><span>ung: 1\'5</span>00.00&nbsp;&#8364;'
            "<o:p></o:p></p><ul><li><![if !supportLists]>·<![endif]>Heute</li></ul>"
            '<a href="mailto:ann@bank.example">Ann</a><br>'
            '<a href="https://bank.example/?a=1&amp;copy=2">Portal</a><img src="cid:image001.png">',
        ),
        (
            "Pay *500* at bank.example.\n\n   1. Sign\n   2. Send\n\n> Isn't it\n> due?",
            '<div dir="ltr">Pay <b>500</b> at <a href="http://bank.example/">bank.example</a>.<ol>'
            "<li>Sign</li><li>Send</li></ol><blockquote>Isn&#39;t it due?</blockquote></div>",
        ),
        (
            "INVOICE\nNet | 12.50\nTax | 1.00\nSee </Amt> in the file",
            "<!DOCTYPE html><title>Mailer</title><h1>Invoice</h1><table><tr><td>Net<td>12.50"
            "<tr><td>Tax<td>1.00</table>See &lt;/Amt&gt; in the file",
        ),
    ],
    ids=["in Outlook's style", "in Gmail's style", "from a template"],
)
def test_renderings_that_say_the_same_give_the_text_once(plain, markup):
    assert both_renderings(plain, markup) == plain
    assert take_apart(multipart("alternative", text(markup, "html"), text(plain)))[1] == plain


@pytest.mark.parametrize(
    ("raw", "expected", "files"),
    [
        (multipart("mixed", text("Pay"), PDF, text("on Monday")), "Pay\non Monday", [BILL]),
        (multipart("mixed", text("<p>Stop</p>", "html"), text("Legal")), "<p>Stop</p>\nLegal", []),
        (multipart("alternative", text("Pay it"), text("<b>Pay</b> it", "html")), "Pay it", []),
        (multipart("alternative", text("<b>Pay</b> it", "html"), text("Pay it")), "Pay it", []),
        (multipart("alternative", text(" \n"), text("<img src=a>", "html")), "<img src=a>", []),
        (
            multipart("alternative", text("View in HTML"), text("<p>Stop it</p>", "html")),
            "View in HTML\n<p>Stop it</p>",
            [],
        ),
        (
            multipart(
                "alternative",
                text("Pay für"),
                multipart("mixed", text("<style>p {a: b; c: d}</style>Pay f&uuml;r", "html"), PDF),
            ),
            "Pay für",
            [BILL],
        ),
        (multipart("mixed", text("Pay"), boundary="--=_Next=1"), "Pay", []),
        (
            multipart(
                "mixed", multipart("related", text("Pay"), boundary="b1_a"), PDF, boundary="b1"
            ),
            "Pay",
            [BILL],
        ),
        (b"Content-Type: text/plain, charset=utf-8\n\nPay", "Pay", []),
        (b"Content-Disposition: inline; filename*\n\nPay", "Pay", []),
        (multipart("mixed", b"Content-Type: text/plain\nPay now"), "Pay now", []),
        (b"Content-Type: text/plain (usual); charset=utf-8 (too)\n\n\xc3\xbc", "ü", []),
        (b"Content-Transfer-Encoding: base64 \n\nUGF5IDU", "Pay 5", []),
        ("Content-Transfer-Encoding: quoted-printable\n\n5 € f=C3=BCr".encode(), "5 € für", []),
        (text("a,b", "plain; name=a.csv"), "a,b", [File("a.csv", "text/plain", b"a,b")]),
        (b"Subject: nothing", "", []),
    ],
)
def test_every_body_part_reaches_the_text(raw, expected, files):
    assert take_apart(raw)[1:] == (expected, files)


@pytest.mark.parametrize(
    "raw",
    [
        b"Content-Type: text/plain; charset=zz\n\n5 \x80",
        b"Content-Type: text/plain; charset=utf-7\n\n+2AA-",
        b"Subject: f\xfcr\n\nPay",
        b"Subject: =?utf-8?q?f=C3?= =?utf-8?q?=BCr?=\n\nPay",
        b"Content-Type: text/plain; charset=US-ASCII\n\nf\xc3\xbcr",
        b"Content-Type: a/b; name=f\xfcr.pdf\n\n",
        b"Content-Type: a/b; name*=\xfc''a.pdf\n\n",
        multipart("mixed", text("Pay"), PDF).replace(b"=mixed", b"=never"),
        b"Content-Transfer-Encoding: base64\n\nUGF5IDU=\n-- \nA footer!\n",
        b"Content-Type: a/b\nContent-Transfer-Encoding: base64\n\nUGF5I\n",
    ],
)
def test_a_damaged_message_comes_with_its_original(raw):
    assert take_apart(raw)[2][-1] == File("original.eml", "message/rfc822", raw)


@pytest.mark.parametrize("kind", ["message/rfc822", "message/delivery-status"])
def test_a_forwarded_message_keeps_its_bytes(kind):
    inner = b"Subject:  two\r\n   spaces\r\nX: " + b"long " * 40 + b"\r\n\r\nFrom here \xe9\r\n"
    raw = multipart("mixed", text("See this"), f"Content-Type: {kind}\n\n".encode() + inner + b"\r")
    assert take_apart(raw)[1:] == ("See this", [File("", kind, inner)])


@pytest.mark.parametrize(
    ("parameter", "name"),
    [
        ('filename="a; b.pdf"', "a; b.pdf"),
        ("filename=May bill.pdf", "May bill.pdf"),
        ("filename=bill (2).pdf; size=1", "bill (2).pdf"),
        ('filename="name=a b.pdf" size=1', "name=a b.pdf"),
        ("filename*=utf-8''%C3%BC.pdf; filename=u.pdf", "ü.pdf"),
        ('filename="Zürich.pdf"', "Zürich.pdf"),
        ("filename*0*=utf-8''Z%C3;\n filename*1*=%BCrich.pdf", "Zürich.pdf"),
        ('filename="=?utf-8?q?Z=C3=BC?=\n =?utf-8?q?rich?=.pdf"', "Zürich.pdf"),
        ("filename=u.pdf; filename*=utf-8''%C3%BC.pdf", "ü.pdf"),
        ("filename*=utf-8''%C3%BC; filename*1=.pdf", "ü.pdf"),
        ('filename="a \\"b\\"; c*.pdf"', 'a "b"; c*.pdf'),
    ],
)
def test_a_file_keeps_its_name(parameter, name):
    raw = f"Content-Disposition: attachment; {parameter}\n\nx".encode()
    assert take_apart(raw)[1:] == ("", [File(name, "text/plain", b"x")])


words = st.text(st.characters(categories=["L", "N", "Sc"]), min_size=1)


@seeded
@given(st.lists(words | st.binary(), min_size=1), st.sampled_from(["base64", "quoted-printable"]))
def test_parts_in_any_order_come_back_whole(parts, encoding):
    mail = EmailMessage(SMTP)
    mail.make_mixed()
    for part in parts:
        kind = () if isinstance(part, str) else ("application", "pdf")
        mail.add_attachment(part, *kind, disposition="inline", cte=encoding)
    _, body, files = take_apart(bytes(mail))
    assert body.split() == [part for part in parts if isinstance(part, str)]
    assert [file.content for file in files] == [part for part in parts if isinstance(part, bytes)]


PIECES = [
    *(
        b"\nContent-Type: ",
        b"multipart/mixed; boundary=b",
        b"text/html",
        b"; charset=",
        b"; name*=",
    ),
    *(b"\nContent-Transfer-Encoding: ", b"base64", b"\nSubject: ", b"=?utf-8?b?", b"?=", b"'"),
    *(b"\n--b\n", b"\n\n", b'"', b"%0A", b"/", b" "),
]


@settings(seeded, max_examples=500)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=3), min_size=5))
def test_any_bytes_give_text_that_can_be_stored(pieces):
    subject, body, files = take_apart(b"X: " + b"".join(pieces))
    told = "".join([subject, body, *(file.name + file.content_type for file in files)])
    assert told.encode().decode() == told
