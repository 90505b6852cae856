from chunkwell.cli.main import main

main()
