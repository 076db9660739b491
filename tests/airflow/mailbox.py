"""An SMTP server on loopback that keeps what Airflow sends."""

import email
import email.policy
import json
import socketserver
import threading


class _Session(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            command = line[:4].upper()
            if command == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(lambda: self.rfile.readline() or b".\r\n", b".\r\n"))
                self.server.messages.append(email.message_from_bytes(data, policy=email.policy.default))
            self.wfile.write(b"221 bye\r\n" if command == b"QUIT" else b"250 ok\r\n")


class Mailbox(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Session)
        self.messages = []
        host, port = self.server_address
        extra = {"disable_ssl": True, "disable_tls": True}
        template = folder / "email.html"
        template.write_text("{{ exception_html }}")  # the template of Airflow 3.0.6 cannot be rendered, for any task
        self.variables = {
            "AIRFLOW_CONN_SMTP_DEFAULT": json.dumps({"conn_type": "smtp", "host": host, "port": port, "extra": extra}),
            "AIRFLOW__EMAIL__FROM_EMAIL": "airflow@localhost",
            "AIRFLOW__EMAIL__HTML_CONTENT_TEMPLATE": str(template),
            "AIRFLOW__SMTP__SMTP_HOST": host,  # Airflow 3.0 reads these three
            "AIRFLOW__SMTP__SMTP_PORT": str(port),
            "AIRFLOW__SMTP__SMTP_STARTTLS": "False",
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def texts_for(self, address):
        return [message.get_body().get_content() for message in self.messages if message["To"] == address]
