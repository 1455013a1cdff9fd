from melwire.cli import main

main()
