"""Why a connection failed, in words that say what to do about it."""

import ssl

# OpenSSL's X509_V_ERR codes.
_NOT_YET_VALID, _EXPIRED, _OTHER_HOST, _OTHER_ADDRESS = 9, 10, 62, 64


def explain(error: BaseException, address: str, to_trust: str) -> str:
    """`to_trust` is the remedy for a certificate from an unknown authority."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if cause is None:
        return f"Cannot reach {address}: {str(error).rstrip('.') or type(error).__name__}."
    certificate = f"The certificate of {address}"
    if cause.verify_code == _EXPIRED:
        return (
            f"{certificate} has expired. Ask its operator to renew it, and check this machine's "
            "clock."
        )
    if cause.verify_code == _NOT_YET_VALID:
        return f"{certificate} is not yet valid, so a clock is off. Check this machine's clock."
    if cause.verify_code in (_OTHER_HOST, _OTHER_ADDRESS):
        return f"{certificate} is for another host. Check the address."
    return f"{certificate} is not trusted ({cause.verify_message}). {to_trust}"
