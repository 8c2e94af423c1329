"""Finds a USB serial adapter by its serial number, for the drivers and the locks alike."""

_FTDI_VENDOR_ID = 0x0403


def ports_with(serial_number: str) -> list[str]:
    """Return the name, such as "COM3", of each port whose adapter has this serial number."""
    from serial.tools.list_ports import comports

    # Windows writes serial numbers in capitals, and adds an A to those of FTDI adapters.
    wanted = serial_number.upper()
    ports = [(port, (port.serial_number or "").upper()) for port in comports()]
    return [port.device for port, number in ports if number == wanted] or [
        port.device
        for port, number in ports
        if number == wanted + "A" and port.vid == _FTDI_VENDOR_ID
    ]
