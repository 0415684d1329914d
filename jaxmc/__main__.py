from jaxmc.cli.main import main

main()
