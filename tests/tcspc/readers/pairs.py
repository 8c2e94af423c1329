from labloop.tcspc.fit.options import FitOptions
from labloop.tcspc.fit.prepare.sources import Reader


def read_pair(path, irf, **options):
    """Read a decay and its IRF as `fit` does."""
    reader = Reader(FitOptions(irf=irf, **options))
    return reader.read(*reader.sources([path]))
