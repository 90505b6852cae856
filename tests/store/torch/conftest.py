import multiprocessing

# A program's forkserver has torch loaded through its main module. Under pytest it would not, and
# every worker would import it again.
multiprocessing.set_forkserver_preload(["chunkwell.torch"])
